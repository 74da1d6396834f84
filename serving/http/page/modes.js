export const MODES = {
  maxsim: {
    name: "MaxSim",
    kind: "late interaction",
    about: "Each query token finds its closest token in the text. A heat map shows every pair.",
  },
  splade: {
    name: "SPLADE",
    kind: "learned terms",
    about: "A model weighs the words, and adds related ones that were never written.",
  },
  bm25: {
    name: "BM25",
    kind: "exact words",
    about: "Rare words count most. Good for names, error codes and identifiers.",
  },
  hybrid: {
    name: "Hybrid",
    kind: "fused",
    about: "One ranking from all of the index's modes, with the share that each gave.",
  },
};

export function modesOf(index) {
  const modes = Object.keys(MODES).filter((mode) => mode !== "hybrid" && index.modes.includes(mode));
  return modes.length > 1 ? [...modes, "hybrid"] : modes;
}
