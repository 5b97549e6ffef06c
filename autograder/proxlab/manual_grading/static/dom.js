// Helpers that the page's modules share.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

// Accepts a decimal comma and a typographic minus sign.
export const parseNumber = (text) => Number(text.replace(",", ".").replace("−", "-"));
