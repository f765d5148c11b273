
// Rows with the same data-line are a source line and its instructions.
const marked = { pointed: [], chosen: [] };

function mark(state, row) {
  for (const each of marked[state]) each.classList.remove(state);
  marked[state] = row ? [...document.querySelectorAll(`[data-line="${row.dataset.line}"]`)] : [];
  for (const each of marked[state]) each.classList.add(state);
}

function choose(row) {
  if (!row) return;
  mark("chosen", row);
  const partner = marked.chosen.find((each) => each.closest("section") !== row.closest("section"));
  if (!partner) return;
  // Only the pane moves: scrollIntoView would move a notebook too.
  const pane = partner.closest("section");
  const below = partner.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  pane.scrollTop += below - pane.clientHeight / 4;
}

const rowOf = (event) => event.target.closest("[data-line]");
document.addEventListener("mouseover", (event) => mark("pointed", rowOf(event)));
document.addEventListener("click", (event) => choose(rowOf(event)));
document.addEventListener("focusin", (event) => choose(rowOf(event)));
