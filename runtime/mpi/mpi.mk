# `make mpi` builds the command for clusters, with the compiler wrapper of MPICH or Open MPI.

MPICC ?= mpicc
MPI_INCLUDES = $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(MPICC) -show)))

.PHONY: mpi
mpi:
	@command -v $(MPICC) >/dev/null || $(INSTALL_PACKAGES) mpi
	@$(MAKE) $(IN_PARALLEL) $(BUILD)/tensortally-mpi

$(BUILD)/objects/runtime/mpi/main.o: CPPFLAGS += $(MPI_INCLUDES)
tidy-runtime/mpi/%: TIDY_FLAGS = $(MPI_INCLUDES)

$(BUILD)/tensortally-mpi: $(call objects,runtime/mpi/main.c $(filter-out %/main.c,$(COMMAND_SOURCES))) \
                          $(BUILD)/internal.a
	@$(MPICC) $(CFLAGS) $(EXTRA_FLAGS) $(LDFLAGS) $^ $(LIBRARIES) -o $@
