check-system/other_machines: $(BUILD)/tensortally $(BUILD)/other_machine.so

$(BUILD)/other_machine.so: tests/system/other_machine.c | $(BUILD)/packages-found
	$(CC) $(LANGUAGE) $(INCLUDES) -fPIC -shared $< -ldl -o $@
