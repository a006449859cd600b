// A slow answer is followed by a longer rest, so that an open console never keeps a proxy busy.
const restPerWork = 3;

/**
 * Runs work again and again, one run at a time, while the tab is visible and until the signal is aborted.
 * @param {AbortSignal} signal
 * @param {number} interval The least rest, in milliseconds.
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} report Gets each run's error, or undefined.
 * @returns {() => void} Asks for a run as soon as may be.
 */
export function poll(signal, interval, work, report) {
  let timer = 0;
  let running = false;
  let due = false;
  async function run() {
    clearTimeout(timer);
    due = true;
    if (running || signal.aborted || document.hidden) return;
    [running, due] = [true, false];
    const began = performance.now();
    const error = await work().catch((/** @type {unknown} */ failure) => failure);
    running = false;
    if (signal.aborted) return;
    report(error);
    timer = setTimeout(run, due ? 0 : Math.max(interval, restPerWork * (performance.now() - began)));
  }
  document.addEventListener("visibilitychange", () => due && run(), { signal });
  timer = setTimeout(run);
  return () => void run();
}
