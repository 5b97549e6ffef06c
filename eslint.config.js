import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig([
  globalIgnores([".*/", "autograded/", "dist/", "feedback/", "proxlab-demo/", "submitted/"]),
  js.configs.recommended,
  { linterOptions: { reportUnusedDisableDirectives: "error" } },
  { files: ["autograder/**/*.js"], languageOptions: { globals: globals.browser } },
  {
    // A classic script that runs in formgrader's page and uses its globals.
    files: ["autograder/proxlab/platforms/formgrader.js"],
    languageOptions: {
      sourceType: "script",
      globals: {
        $: "readonly",
        AssignmentUI: "readonly",
        Backbone: "readonly",
        CommentUI: "readonly",
        FormGrader: "readonly",
        GradeUI: "readonly",
      },
    },
  },
]);
