import { button } from "./widgets.js";

const themeKey = "penstock.theme";
const themes = ["system", "light", "dark"];

/** Applies the stored theme, and gives a button that goes through them. */
export function themeButton() {
  let index = Math.max(0, themes.indexOf(localStorage.getItem(themeKey) ?? ""));
  const control = button("", () => {
    index = (index + 1) % themes.length;
    localStorage.setItem(themeKey, themes[index]);
    apply();
  });
  function apply() {
    document.documentElement.dataset.theme = themes[index];
    control.textContent = `Theme: ${themes[index]}`;
  }
  apply();
  return control;
}
