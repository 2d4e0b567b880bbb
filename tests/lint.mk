# `make lint` checks the format and runs the linters; `make tidy-runtime/plan/placer.c` lints one
# file. Other *.mk files add their own checks as prerequisites of `lint`.

CODE_FOLDERS := kernels trace runtime demos tests
code          = $(sort $(shell find $(CODE_FOLDERS) -name node_modules -prune -o -name '$(1)' -print))
TIDY_RUNS    := $(addprefix tidy-,$(call code,*.c))

.PHONY: lint lint-format lint-includes lint-python lint-shell $(TIDY_RUNS)
lint: lint-format lint-includes lint-python lint-shell $(TIDY_RUNS)

# Prints the lines of source in each folder, and in all.
.PHONY: size
size:
	@find kernels runtime trace -type f ! -name '*.pyc' -exec grep -cH '' {} + | awk -F: ' \
	    { n = split($$1, part, "/"); lines[n > 2 ? part[1] "/" part[2] : part[1]] += $$2; all += $$2 } \
	    END { for (folder in lines) printf "%7d  %s\n", lines[folder], folder | "sort -k2"; \
	          close("sort -k2"); printf "%7d  in all\n", all }'

lint-format:
	@clang-format --dry-run --Werror $(call code,*.[ch])

lint-includes:
	@tests/includes.sh

lint-shell:
	@shellcheck -x .ci/run $(shell grep -rlE --exclude-dir=node_modules '^#!.*sh$$' $(CODE_FOLDERS))

# The analyser's own limit, 225,000 steps a function, makes linting the longest part of CI.
ANALYSER_STEPS ?= 30000
$(TIDY_RUNS): tidy-%:
	@clang-tidy --quiet $* -- $(LANGUAGE) $(INCLUDES) $(TIDY_FLAGS) -fno-caret-diagnostics \
	    -Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_STEPS)

tidy-kernels/vector/%: TIDY_FLAGS = -DINSTRUCTION_SET=portable

# Debian 12 has no ruff, and mypy needs PyTorch's types: see tests/python/python.mk.
lint-python: peers
	$(PEERS_PYTHON) -m ruff check --no-cache setup.py $(call code,*.py)
	$(PEERS_PYTHON) -m mypy --strict --cache-dir $(BUILD)/mypy $(filter-out tests/%,$(call code,*.py))
