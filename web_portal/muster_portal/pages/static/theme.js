// The switch between light and dark. It is no module, as it must run before the page is first painted.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const preferred = () => (system.matches ? "dark" : "light");

  const apply = () => {
    root.dataset.theme = localStorage.getItem("theme") ?? preferred();
    document.getElementById("theme")?.setAttribute("aria-pressed", root.dataset.theme === "dark");
  };

  const flip = () => {
    const theme = root.dataset.theme === "dark" ? "light" : "dark";
    // Switching back to the system's choice means following the system again.
    if (theme === preferred()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", theme);
    apply();
  };

  apply();
  system.addEventListener("change", apply);
  addEventListener("DOMContentLoaded", () => {
    apply();
    document.getElementById("theme").addEventListener("click", flip);
  });
}
