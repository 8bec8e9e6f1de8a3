// Signs in, and then hands the page to the frame.

import { credentials, get } from "./core/api.js";
import { frame } from "./frame.js";
import { failure } from "./parts/states.js";
import { signIn } from "./views/sign-in.js";

const app = document.getElementById("app");
let visit = new AbortController();

function enter(me) {
  visit = new AbortController();
  app.replaceChildren(frame(me, visit.signal));
}

function askForKey(reason) {
  visit.abort();
  document.title = "Sign in · Toolbay";
  app.replaceChildren(signIn(enter, reason));
  app.querySelector("input").focus();
}

async function start() {
  if (!credentials.key) return askForKey();
  try {
    enter(await get("/v1/me"));
  } catch (error) {
    if (error.status !== 401) app.replaceChildren(failure(error, start));
  }
}

credentials.onEnd = askForKey;
start();
