// The light or dark theme: the system's, unless the user has switched it in this browser.

import { findElement } from "./core/dom.js";

const systemDarkQuery = matchMedia("(prefers-color-scheme: dark)");
const toggleButton = findElement("#theme");

const getSystemTheme = () => (systemDarkQuery.matches ? "dark" : "light");
const getTheme = () => localStorage.getItem("theme") ?? getSystemTheme();

function applyTheme() {
  document.documentElement.style.colorScheme = getTheme();
  toggleButton.ariaPressed = getTheme() === "dark";
}

toggleButton.onclick = () => {
  const theme = getTheme() === "dark" ? "light" : "dark";
  if (theme === getSystemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", theme);
  applyTheme();
};
systemDarkQuery.onchange = applyTheme;
applyTheme();
