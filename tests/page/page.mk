# The report page's linters, and its tests in the Chromium and the Firefox that are on the PATH.

PAGE_TOOLS   := tests/page/node_modules
PAGE_SCRIPTS := $(wildcard trace/report/page/*.js tests/page/*.js)

$(PAGE_TOOLS)/.package-lock.json: tests/page/package-lock.json
	cd tests/page && npm ci --no-audit --no-fund

.PHONY: lint-page check-page
lint: lint-page
check-all: check-page

lint-page: $(PAGE_TOOLS)/.package-lock.json
	$(PAGE_TOOLS)/.bin/prettier --print-width 100 --log-level warn --check trace/report/page tests/page/*.js
	$(PAGE_TOOLS)/.bin/eslint --config tests/page/eslint.config.js $(PAGE_SCRIPTS)
	cat trace/report/page/*.js | $(PAGE_TOOLS)/.bin/eslint --no-config-lookup --stdin --rule no-unused-vars:error
	$(PAGE_TOOLS)/.bin/tsc --project tests/page

check-page: check-page-chromium check-page-firefox

check-page-%: $(BUILD)/tensortally $(PAGE_TOOLS)/.package-lock.json
	ENGINE=$* TENSORTALLY=$(abspath $(BUILD)/tensortally) node --test tests/page/page.test.js
