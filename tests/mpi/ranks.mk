check-mpi/ranks: $(BUILD)/tensortally $(BUILD)/tensortally-mpi
