// Reads the keyboard and the first gamepad, and calls `send` with the JSON of `teleoperation._Input`.
(send) => {
  // The negative and the positive key of each axis. viser moves the view with W, A, S, D, Q, E and the arrows.
  const axisKeys = ["JL", "KI", "UO", "ZX", "CV", "BN"];
  const deadZone = 0.15, keySpeed = 0.4, pollMilliseconds = 40, heartbeatMilliseconds = 200;
  const heldKeys = new Set(), counts = { grip_count: 0, save_count: 0 }, wasPressed = {};
  let isFast = false, lastMessage = "", lastTime = 0;

  function readGamepad() {
    const pad = [...(navigator.getGamepads?.() ?? [])].find(Boolean);
    if (!pad) return axisKeys.map(() => 0);
    const readButton = (index) => Number(pad.buttons[index]?.pressed ?? false);
    const readStick = (index) => {
      const value = pad.axes[index] ?? 0;
      return (Math.sign(value) * Math.max(Math.abs(value) - deadZone, 0)) / (1 - deadZone);
    };
    for (const [name, index] of [["grip_count", 0], ["save_count", 9]]) {
      counts[name] += Number(readButton(index) && !wasPressed[name]);
      wasPressed[name] = readButton(index);
    }
    const directionPad = [readButton(12) - readButton(13), readButton(15) - readButton(14)];
    return [readStick(0), -readStick(1), -readStick(3), readStick(2), ...directionPad.map((x) => keySpeed * x)];
  }

  function sendInput() {
    const axes = readGamepad().map((value, index) => {
      const [negative, positive] = [...axisKeys[index]].map((key) => heldKeys.has("Key" + key));
      return Math.min(Math.max(value + (positive - negative) * (isFast ? 1 : keySpeed), -1), 1);
    });
    const message = JSON.stringify({ axes, ...counts }), time = Math.round(performance.now());
    const isHeartbeatDue = axes.some(Boolean) && time > lastTime + heartbeatMilliseconds;
    // The time makes each heartbeat a new value, since viser reports only changes.
    if (lastMessage && (message !== lastMessage || isHeartbeatDue)) {
      send(JSON.stringify({ axes, ...counts, time }));
      lastTime = time;
    }
    lastMessage = message;
  }

  function handleKey(event) {
    isFast = event.shiftKey;
    const isTyping = event.target.matches?.("input:not([type=checkbox], [readonly]), textarea");
    if (event.type === "keyup") heldKeys.delete(event.code);
    else if (!(isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey)) {
      heldKeys.add(event.code);
      counts.grip_count += event.code === "KeyG";
      counts.save_count += event.code === "KeyP";
    }
    sendInput();
  }

  // The page runs this again after it reconnects.
  window.tidygymInput?.abort();
  const { signal } = (window.tidygymInput = new AbortController());
  for (const type of ["keydown", "keyup"]) window.addEventListener(type, handleKey, { signal });
  window.addEventListener("blur", () => heldKeys.clear(), { signal });
  const timer = setInterval(sendInput, pollMilliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
  sendInput();
}
