# `make install` and `make uninstall` honour PREFIX and DESTDIR. `make dist` packs the last commit's
# source, and `make deb` a Debian package, both into $(BUILD).

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

# pkg-config needs a whole path, and some shells leave the ~ in PREFIX=~/.local as it is.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
ifneq ($(filter-out /%,$(firstword $(PREFIX))),)
override PREFIX := $(CURDIR)/$(PREFIX)
endif

# These keep their places beside the README, so that the manual's links hold.
MANUAL_FOLDERS := docs/images docs/questions docs demos/lesson
MANUAL         := $(PREFIX)/share/doc/tensortally

# Calls $(1) with each folder, a mode, and the files that belong there.
define each_installed
$(call $(1),$(PREFIX)/bin,755,$(BUILD)/tensortally)
$(call $(1),$(PREFIX)/include,644,runtime/tensortally.h)
$(call $(1),$(LIBDIR),644,$(BUILD)/libtensortally.a $(BUILD)/libtensortally.so.$(VERSION))
$(call $(1),$(PREFIX)/share/man/man1,644,$(BUILD)/tensortally.1)
$(call $(1),$(PREFIX)/share/bash-completion/completions,644,runtime/cli/tensortally.bash)
$(call $(1),$(PREFIX)/share/tensortally/models,644,$(wildcard demos/models/* demos/lesson/*.net))
$(call $(1),$(PREFIX)/share/tensortally,644,demos/train_arrays.c demos/train_folder.c)
$(call $(1),$(MANUAL),644,README.md CHANGELOG.md LICENSE)
$(call $(1),$(MANUAL)/demos,644,demos/minimal.c)
$(foreach folder,$(MANUAL_FOLDERS),$(call $(1),$(MANUAL)/$(folder),644,$(wildcard $(folder)/*.*)) &&) true
endef
copy_files   = install -D -m $(2) -t '$(DESTDIR)$(1)' $(3)
remove_files = rm -f $(foreach file,$(3),'$(DESTDIR)$(1)/$(notdir $(file))')

# Outside /usr the loader may not look in LIBDIR, so programs are told where it is.
RUN_PATH       = $(if $(filter /usr,$(PREFIX)),,-Wl,-rpath,$${libdir})
REFRESH_LOADER = if [ -z '$(DESTDIR)' ] && [ "$$(id -u)" = 0 ]; then ldconfig || true; fi

.PHONY: install uninstall dist deb
install: all $(BUILD)/tensortally.1
	$(call each_installed,copy_files)
	ln -sf libtensortally.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libtensortally.so'
	printf '%s\n' 'prefix=$(PREFIX)' 'libdir=$(subst $(PREFIX)/,$${prefix}/,$(LIBDIR))' '' \
	    'Name: tensortally' 'Version: $(VERSION)' \
	    'Description: Trains convolutional networks on a CPU and accounts for every byte' \
	    'Cflags: -I$${prefix}/include' 'Libs: -L$${libdir} -ltensortally $(RUN_PATH)' \
	    'Libs.private: $(LIBRARIES)' | \
	    install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/tensortally.pc'
	@$(REFRESH_LOADER)

uninstall:
	$(call each_installed,remove_files)
	$(call remove_files,$(LIBDIR),,$(SONAME) libtensortally.so)
	$(call remove_files,$(LIBDIR)/pkgconfig,,tensortally.pc)
	@for folder in tensortally/models tensortally $(addprefix doc/tensortally/,$(MANUAL_FOLDERS) demos) \
	    doc/tensortally; do \
	    rmdir '$(DESTDIR)$(PREFIX)/share/'$$folder 2>/dev/null || true; done
	@$(REFRESH_LOADER)

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=tensortally-$(VERSION)/ -o $(BUILD)/tensortally-$(VERSION).tar.gz HEAD

deb: all
	rm -rf $(BUILD)/deb
	@$(MAKE) --no-print-directory install DESTDIR=$(BUILD)/deb/debian/tensortally PREFIX=/usr \
	    LIBDIR=/usr/lib/$(shell dpkg-architecture --query DEB_HOST_MULTIARCH)
	runtime/packaging/pack-deb $(BUILD)/deb $(VERSION)
