# The manual page is read off the command's own --help, so the two cannot disagree.
$(BUILD)/tensortally.1: $(BUILD)/tensortally runtime/cli/manual.sh runtime/cli/manual.awk
	sh runtime/cli/manual.sh $(BUILD)/tensortally > $@
