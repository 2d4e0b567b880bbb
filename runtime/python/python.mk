# `make python` puts the package together in $(BUILD)/python, from where setup.py takes it.

PYTHON_PACKAGE := $(BUILD)/python/tensortally
PYTHON_FILES   := $(patsubst runtime/%,$(BUILD)/%,$(wildcard $(addprefix runtime/python/tensortally/,*.py */*.py py.typed *.txt))) \
                  $(patsubst demos/%,$(PYTHON_PACKAGE)/%,$(wildcard demos/models/*))

.PHONY: python
python: $(PYTHON_FILES) $(PYTHON_PACKAGE)/libtensortally.so $(BUILD)/tensortally

$(PYTHON_PACKAGE)/models/%: demos/models/%
	@install -D -m 644 $< $@

$(PYTHON_PACKAGE)/%: runtime/python/tensortally/%
	@install -D -m 644 $< $@

# OpenBLAS has one count of threads for the whole process, and NumPy may be using it. So this
# library holds a copy of its own, which nothing else can see.
$(PYTHON_PACKAGE)/libtensortally.so: $(BUILD)/internal.a
	@mkdir -p $(@D)
	@$(LINK) -shared -s -Wl,--wrap=getenv,--exclude-libs=libopenblas.a,--as-needed,--no-undefined \
	    $(call objects,runtime/python/openblas.c) $(PUBLIC_PART) \
	    $(patsubst -lopenblas,-l:libopenblas.a,$(LIBRARIES)) -o $@

.PHONY: notebook
notebook:
	demos/lesson_notebook.py > docs/lesson.ipynb
