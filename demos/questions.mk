# `make questions` builds the programs of demos/questions, against the public header alone.

QUESTIONS := $(patsubst demos/%.c,$(BUILD)/%,$(call sources,demos/questions))

.PHONY: questions
questions: $(BUILD)/tensortally $(QUESTIONS)

$(QUESTIONS): $(BUILD)/%: $(BUILD)/objects/demos/%.o $(BUILD)/libtensortally.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(LIBRARIES) -o $@

check-demos/questions: questions
