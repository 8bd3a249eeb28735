from muster.submission.members import Expander, template_of, values_of


def member_work(run, index, key):
    return Expander(template_of(run, "")).work(values_of(run, index, key))
