// Keeps slow work from piling up.

import { showBanner } from "./notices.js";
import { Unreachable } from "./source.js";

/** Calls made while `work` runs are served by one more run after it. A lost server becomes a banner. */
export function serially(work) {
  let running = null;
  let isWanted = false;

  async function drain() {
    try {
      while (isWanted) {
        isWanted = false;
        await work();
      }
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      showBanner(error.message);
    } finally {
      running = null;
    }
  }

  return () => {
    isWanted = true;
    return (running ??= drain());
  };
}
