#!/bin/bash
# Every job of a chaos run, and every rank. It is its own witness: it writes what it does to a ledger
# beside this script, on a disk that is never filled.
#
# Arguments: NAME SECONDS LINES UNIQUE [PROGRAM...]
# With PACKAGE in its environment it imports that, before and after its work.
# With STEPS in its environment it takes that many attempts, each of which goes on from the last one's checkpoint.

name=$1 seconds=$2 lines=$3 unique=$4 rank=${PMI_RANK:-0} here=${0%/*} earlier=
shift 4
read -r nonce < /proc/sys/kernel/random/uuid
umask 0 # The next attempt may run under another account.

# One short write to a file in append mode, so the order of the lines is the order of events.
note() { echo "$1 $name $MUSTER_JOB_ID $MUSTER_ATTEMPT $rank $MUSTER_SITE $nonce ${2-}" >> "$here/ledger"; }
give_up() { note "$1"; exit 1; }
try_package() {
    [[ $PACKAGE ]] || return
    python -B -c "import $PACKAGE"
    case $? in 0) note imported ;; 1 | 126 | 127) note damaged "$VIRTUAL_ENV" ;; *) give_up killed ;; esac
}

# The checkpoint is a list of the nonces of the steps so far, and a copy of the last one's output.
if ((STEPS)) && [[ -e state/nonces || -e state/copy ]]; then
    earlier=$(cat state/nonces) sum=$(sha256sum < state/copy)
    note start "$earlier=${sum%% *}"
else
    note start
fi

# This process and its children hold the lock for as long as any of them lives, even frozen.
own=$here/locks/$name/$MUSTER_ATTEMPT.$rank.$nonce
exec 8> "$own"
flock 8
for other in "$here/locks/$name"/*; do
    file=${other##*/}
    its_attempt=${file%%.*} its_rank=${file#*.}
    [[ $other = "$own" || ($its_attempt = "$MUSTER_ATTEMPT" && $its_rank != "$rank".*) ]] && continue
    flock --shared --nonblock --conflict-exit-code 75 "$other" true
    (($? != 75)) || note overlap "$its_attempt"
done
if ((unique)); then
    exec 9> "$here/unique"
    flock --nonblock --conflict-exit-code 75 9
    (($? != 75)) || note clash
fi

[[ -d $TMPDIR && ! -e $TMPDIR/mark.$rank ]] && : > "$TMPDIR/mark.$rank" && temporary=new
note share "$MUSTER_CPUS/$OMP_NUM_THREADS/$MUSTER_MEMORY/$temporary"

for input in *.in *.out; do
    [[ ! -e $input || $input = "$name".* ]] || { sum=$(sha256sum "$input") && note read "$input=${sum%% *}"; }
done

try_package

# Half of the output is written before the pause, so that an attempt that is cut off leaves a part.
seq -f "$nonce %.0f" 1 $((lines / 2)) > "$name.$rank.out" || give_up nospace
sleep "$seconds" || give_up killed
if (($#)); then
    nonce=$nonce "$@" > /dev/null
    case $? in 0) ;; 28) give_up nospace ;; *) give_up failed ;; esac # 28 is ENOSPC.
fi
try_package
seq -f "$nonce %.0f" $((lines / 2 + 1)) "$lines" >> "$name.$rank.out" || give_up nospace
echo "$nonce" || give_up nospace
if ((STEPS)); then
    IFS=, read -ra taken <<< "$earlier"
    ((${#taken[@]})) || : > "$name.steps"
    echo "$nonce" >> "$name.steps" || give_up nospace
    if ((${#taken[@]} + 1 < STEPS)); then
        { mkdir -p state && cp "$name.0.out" state/copy; } || give_up nospace
        sleep 0.2 || give_up killed # Time for a fault to tear it.
        echo "${earlier:+$earlier,}$nonce" > state/nonces || give_up nospace
        note saved
        exit 85
    fi
fi
note end
