// A term's meaning opens where the reader is. With no script, its link leads to the glossary.
const meaning = document.getElementById("meaning");
addEventListener("click", (event) => {
  const term = event.target.closest("a.term");
  meaning.hidden = !term;
  if (!term) return;
  event.preventDefault();
  meaning.replaceChildren(...document.getElementById(term.hash.slice(1)).cloneNode(true).children);
});
addEventListener("keydown", (event) => event.key === "Escape" && (meaning.hidden = true));
