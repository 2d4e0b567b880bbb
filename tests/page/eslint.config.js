import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error", "no-var": "error" } },
  {
    files: ["trace/report/page/*.js"],
    languageOptions: { sourceType: "script" },
    rules: {
      // The page's scripts are joined into one. tsc finds undefined names, and page.mk unused ones.
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
      // Names from a trace must stay text.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
  {
    files: ["tests/page/*.js"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
];
