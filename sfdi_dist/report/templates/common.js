"use strict";
const byId = id => document.getElementById(id);

// What the reader has chosen is kept after the # of the address. So it outlasts Back, Forward and an update,
// and a link to the page carries it.
function recall(key) {
  return new URLSearchParams(location.hash.slice(1)).get(key);
}

function remember(key, value) {
  const choices = new URLSearchParams(location.hash.slice(1));
  if (value) {
    choices.set(key, value);
  } else {
    choices.delete(key);
  }
  history.replaceState(null, "", `#${choices}`);
}

// Resolves to the index of the run in `folder`, as {written, samples}, or to null if there is none.
function loadRunIndex(folder) {
  return new Promise(resolve => {
    const script = document.createElement("script");
    const finish = index => {
      script.remove();
      resolve(index);
    };
    script.onload = () => finish(window.sfdiRunIndex ?? null);
    script.onerror = () => finish(null);
    script.src = `${folder}${RUN_INDEX}?${Date.now()}`; // never from the browser's cache
    document.head.append(script);
  });
}
