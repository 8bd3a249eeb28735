/* Uses a large collective and, without $NO_WINDOW, a window. Rank 0 then prints a line for each rank:
   its site, the number of CPUs that it may run on, and the values of the variables that the arguments name.
   With $HOLD, each rank first makes the file held.RANK, and waits. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LINE = 512, MANY = 1 << 17 };
static int ones[MANY], sums[MANY];

static int window_works(int rank, int size) {
    int *seen, works;
    MPI_Win window;

    MPI_Win_allocate(sizeof *seen, sizeof *seen, MPI_INFO_NULL, MPI_COMM_WORLD, &seen, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    works = (*seen + 1) % size == rank;
    MPI_Win_free(&window);
    return works;
}

int main(int argc, char **argv) {
    int rank, size;
    char line[LINE];
    cpu_set_t cpus;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int each = 0; each < MANY; each++) ones[each] = 1;
    MPI_Allreduce(ones, sums, MANY, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sums[MANY - 1] != size || !(getenv("NO_WINDOW") || window_works(rank, size))) return 3;
    if (getenv("HOLD")) {
        snprintf(line, LINE, "held.%d", rank);
        fclose(fopen(line, "w"));
        pause();
    }

    sched_getaffinity(0, sizeof cpus, &cpus);
    int used = snprintf(line, LINE, "%s %d", getenv("MUSTER_SITE"), CPU_COUNT(&cpus));
    for (int each = 1; each < argc; each++)
        used += snprintf(line + used, LINE - used, " %s", getenv(argv[each]) ? getenv(argv[each]) : "-");
    char *lines = calloc(size, LINE);
    MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, 0, MPI_COMM_WORLD);
    for (int each = 0; rank == 0 && each < size; each++) puts(lines + each * LINE);
    return MPI_Finalize();
}
