/* The least that a real MPI program does. It fails unless its world has the size that it is given. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int size;

    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return argc < 2 || size != atoi(argv[1]);
}
