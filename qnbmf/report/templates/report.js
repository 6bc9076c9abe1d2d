// Closed sections open for a link into them, and for the printer.
function reveal() {
  const folded = document.getElementById(location.hash.slice(1))?.closest("details");
  if (folded) folded.open = true;
}
addEventListener("hashchange", reveal);
reveal();
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  for (const details of closed) details.open = true;
  addEventListener("afterprint", () => closed.forEach((details) => (details.open = false)), { once: true });
});

// The replay shows the elements whose data-frame equals the slider's value. Any touch of the slider pauses it.
const slider = document.querySelector("#replay input");
if (slider) {
  const button = document.querySelector("#replay button");
  let timer = null;
  const show = (frame) => {
    slider.value = frame;
    for (const element of document.querySelectorAll("[data-frame]")) element.hidden = element.dataset.frame !== slider.value;
    slider.setAttribute("aria-valuetext", document.querySelector("#replay .moment:not([hidden])").textContent);
  };
  const pause = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  const step = () => {
    show(Number(slider.value) + 1);
    if (slider.value === slider.max) pause();
  };
  button.addEventListener("click", () => {
    if (timer) return pause();
    if (slider.value === slider.max) show(0);
    timer = setInterval(step, 500);
    button.textContent = "Pause";
  });
  for (const type of ["pointerdown", "keydown", "input"]) slider.addEventListener(type, pause);
  slider.addEventListener("input", () => show(slider.value));
  show(slider.max);
}
