.PHONY: check-install
check-all: check-install
check-install:
	tests/packaging/install_test
