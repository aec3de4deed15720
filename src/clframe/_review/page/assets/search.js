// Whether a text has what the reader typed, whatever the case and the accents of either.
"use strict";

const plainLetters = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("ı", "i");
const hasText = (text, query) => plainLetters(text).includes(plainLetters(query));
