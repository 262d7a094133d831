// Light or dark: the system's choice, until the user makes another.

import * as view from "./view.js";

const system = matchMedia("(prefers-color-scheme: dark)");

export const theme = () => view.get("theme", system.matches ? "dark" : "light");
export const applyTheme = () => (document.documentElement.dataset.theme = theme());
export const onSystemThemeChange = (listener) => system.addEventListener("change", listener);
export const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export function switchTheme() {
  view.set({ theme: theme() === "dark" ? "light" : "dark" }, { replace: true });
}
