# A damaged JPEG's coefficients can overflow stb_image's integers. They only become pixels, so
# wrapping is harmless, where undefined behaviour might not be.
$(BUILD)/objects/runtime/data/pictures/stb.o: LANGUAGE += -fwrapv
