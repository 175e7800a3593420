// The slider is the one clock. Each video follows it, and rests on its last frame once over.
const player = document.getElementById("player");
const chooser = document.querySelector("#episodes select");
const hz = Number(player.dataset.hz);
const prefersStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
let videos, slider, button, clock, timer;
// It runs only while the reader wants that, can see it, and is not holding the slider.
let [isWanted, isSeen, isHeld] = [!prefersStill, false, false];

// One episode at a time: a phone holds only a few videos.
function choose(name) {
  const episode = document.querySelector(`#episodes template[data-film="${CSS.escape(name)}"]`);
  if (!episode) return false;
  chooser.value = name;
  history.replaceState({ film: name }, "");
  player.replaceChildren(document.importNode(episode.content, true));
  videos = [...player.querySelectorAll("video")];
  [slider, button, clock] = ["input", ".play", "output"].map((each) => player.querySelector(each));
  button.addEventListener("click", () => want(!isWanted));
  slider.addEventListener("input", show);
  slider.addEventListener("pointerdown", () => hold(true));
  for (const video of videos) video.addEventListener("loadedmetadata", show);
  for (const mark of player.querySelectorAll(".mark")) {
    mark.addEventListener("click", () => {
      slider.value = mark.dataset.step;
      show();
      want(false);
    });
  }
  for (const screen of player.querySelectorAll(".screen")) {
    screen.addEventListener("click", () => {
      screen.setAttribute("aria-pressed", screen.parentElement.classList.toggle("large"));
      screen.scrollIntoView({ block: "nearest" });
    });
  }
  show();
  settle();
  return true;
}

function show() {
  const seconds = slider.valueAsNumber / hz;
  for (const video of videos) {
    // A little past the step, so that rounding cannot land on the frame before.
    if (video.duration) video.currentTime = Math.min(seconds + 0.01, video.duration - 0.01);
    const branch = video.closest("figure");
    branch.classList.toggle("perturbed", slider.valueAsNumber < Number(branch.dataset.until));
  }
  clock.value = `${seconds.toFixed(1)} s`;
}

function want(plays) {
  if (plays && slider.value === slider.max) slider.value = 0;
  isWanted = plays;
  settle();
}

function hold(holds) {
  isHeld = holds;
  settle();
}

function settle() {
  clearInterval(timer);
  button.textContent = isWanted ? "Pause" : "Play";
  if (!isWanted || !isSeen || isHeld) return;
  let [step, then] = [slider.valueAsNumber, performance.now()];
  timer = setInterval(() => {
    if (videos.some((video) => video.seeking)) return;
    if (Math.abs(slider.valueAsNumber - step) > 1) step = slider.valueAsNumber; // A key moved it.
    const now = performance.now();
    [step, then] = [step + ((now - then) / 1000) * hz, now];
    slider.value = step;
    show();
    if (slider.value === slider.max) want(false);
  }, 1000 / hz);
}

function watch(name) {
  if (choose(name)) want(!prefersStill);
}

choose(history.state?.film ?? "") || choose(chooser.value);
chooser.addEventListener("change", () => watch(chooser.value));
for (const link of document.querySelectorAll("a[data-film]")) {
  link.addEventListener("click", () => watch(link.dataset.film));
}
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => isHeld && hold(false));
// A link within the page begins a new entry of the history, which must know the film too.
addEventListener("hashchange", () => history.replaceState({ film: chooser.value }, ""));
new IntersectionObserver((changes) => {
  isSeen = changes.at(-1).isIntersecting;
  settle();
}).observe(player);
