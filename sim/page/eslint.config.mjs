import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    rules: {
      // The type checker finds unknown names, and knows which the other files declare.
      "no-undef": "off",
      eqeqeq: "error",
      "prefer-const": "error",
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "A run's text stays text: use textContent.",
        })),
      ],
    },
  },
  {
    // These files are joined into one script, so what one declares is used by the others.
    files: ["src/*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-unused-vars": ["error", { vars: "local" }] },
  },
];
