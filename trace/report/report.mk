# page.c embeds these with .incbin, which the compiler's dependency files do not record.
$(BUILD)/objects/trace/report/page.o: $(wildcard $(addprefix trace/report/page/*.,html css js))
