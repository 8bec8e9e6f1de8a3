// Runs before the first paint, which a module would not, so that the other theme never flashes.

document.documentElement.dataset.theme = localStorage.getItem("toolbay.theme") ?? "system";
