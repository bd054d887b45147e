const js = require("@eslint/js");

module.exports = [
  js.configs.recommended,
  {
    files: ["dashboard.js"],
    languageOptions: { sourceType: "script" },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      // tsc knows the browser's globals, and checks this.
      "no-undef": "off",
      // Payloads and errors must stay text.
      "no-restricted-properties": ["error", { property: "innerHTML" }, { property: "insertAdjacentHTML" }],
    },
  },
];
