// Sends Node's `fetch` through the call's proxy. It is loaded by NODE_OPTIONS, and does nothing until `fetch` is called.
"use strict";

const original = globalThis.fetch;
const proxy = process.env.https_proxy;
const isBuiltIn = process.env.NODE_USE_ENV_PROXY && process.allowedNodeEnvironmentFlags.has("--use-env-proxy");

function connect({ hostname, protocol, port, servername }, done) {
  const secure = protocol === "https:";
  const bare = hostname.replace(/^\[|\]$/g, "");
  const path = `${bare.includes(":") ? `[${bare}]` : bare}:${port || (secure ? 443 : 80)}`;
  const through = new URL(proxy);
  const request = require("http").request({ host: through.hostname, port: through.port, method: "CONNECT", path, agent: false });
  request.once("error", done).end();
  request.once("connect", (response, socket, early) => {
    if (response.statusCode !== 200) {
      socket.destroy();
      return done(new Error(`the proxy answered ${response.statusCode} ${response.statusMessage}`));
    }
    socket.unshift(early);
    if (!secure) return done(null, socket);
    const name = servername || (require("net").isIP(bare) ? undefined : bare);
    const tls = require("tls").connect({ socket, host: bare, servername: name, ALPNProtocols: ["http/1.1"] });
    tls.once("error", done).once("secureConnect", () => done(null, tls.off("error", done)));
  });
}

if (original && proxy && !isBuiltIn) {
  const slots = [2, 1].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
  let standard;
  globalThis.fetch = function fetch(...given) {
    if (!standard) {
      new Headers(); // Node loads its HTTP client, which it does not export, on first use.
      const slot = slots.find((symbol) => globalThis[symbol]);
      standard = globalThis[slot];
      // Any other dispatcher is the program's own choice, such as a test's mock.
      if (standard?.constructor.name === "Agent") globalThis[slot] = new standard.constructor({ connect });
    }
    return original(...given);
  };
}
