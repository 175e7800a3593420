// The slider is the one clock. Each video follows it, and rests on its last frame once over.
const player = document.getElementById("player");
const chooser = document.querySelector("#episodes select");
const hz = Number(player.dataset.hz);
let videos, slider, button, clock;
let timer = null;

// One episode at a time: a phone holds only a few videos.
function choose() {
  const episode = document.querySelectorAll("#episodes template")[chooser.selectedIndex];
  player.replaceChildren(document.importNode(episode.content, true));
  videos = [...player.querySelectorAll("video")];
  [slider, button, clock] = ["input", "button", "output"].map((tag) => player.querySelector(tag));
  button.addEventListener("click", () => (timer ? pause() : play()));
  slider.addEventListener("input", show);
  pause();
  show();
}

function show() {
  const seconds = slider.valueAsNumber / hz;
  for (const video of videos) {
    // A little past the step, so that rounding cannot land on the frame before.
    if (video.duration) video.currentTime = Math.min(seconds + 0.01, video.duration - 0.01);
    const branch = video.parentElement;
    branch.classList.toggle("perturbed", slider.valueAsNumber < Number(branch.dataset.until));
  }
  clock.value = `${seconds.toFixed(1)} s`;
}

function pause() {
  clearInterval(timer);
  timer = null;
  button.textContent = "Play";
}

function play() {
  if (slider.value === slider.max) slider.value = 0;
  button.textContent = "Pause";
  let [step, then] = [slider.valueAsNumber, performance.now()];
  timer = setInterval(() => {
    if (videos.some((video) => video.seeking)) return;
    if (Math.abs(slider.valueAsNumber - step) > 1) step = slider.valueAsNumber; // It was dragged.
    const now = performance.now();
    [step, then] = [step + ((now - then) / 1000) * hz, now];
    slider.value = step;
    show();
    if (slider.value === slider.max) pause();
  }, 1000 / hz);
}

choose();
chooser.addEventListener("change", choose);
if (!matchMedia("(prefers-reduced-motion: reduce)").matches) {
  chooser.addEventListener("change", play);
  new IntersectionObserver(([seen]) => (seen.isIntersecting ? timer || play() : pause())).observe(player);
}
