.PHONY: check-install
check-all: check-install
check-install: all
	tests/packaging/install_test $(abspath $(BUILD))/objects
