/* Says where each rank of one MPI world runs, and sums rank + 1 over them. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LINE = 512 };

int main(int argc, char **argv) {
    int rank, size, sum;
    char host[256] = "", line[LINE] = "";
    const char *site = getenv("MUSTER_SITE");

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1) sleep(atoi(argv[1]));

    gethostname(host, sizeof host - 1);
    snprintf(line, LINE, "rank %d of %d on %s at %s", rank, size, host, site ? site : "");
    char *lines = calloc(size, LINE);
    int term = rank + 1;
    MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        for (int each = 0; each < size; each++) puts(lines + each * LINE);
        printf("sum %d\n", sum);
    }
    free(lines);
    MPI_Finalize();
    return 0;
}
