/**
 * Where the replicas are.
 *
 * Names are looked up here. gRPC would hide their replicas behind one channel, and would wait up to two
 * minutes before it asked again for a name that had stopped resolving.
 */

import { lookup } from "node:dns/promises";

const LOOKUP_MS = 1000;
const HOST_AND_PORT = /^(?:dns:\/\/\/)?((\[[^\]]+\]|[^\s:/,[\]]+):(\d+))$/;
const TARGET = /^(?!https?:)([a-z][a-z\d+.-]*:\/|(dns|unix|ipv4|ipv6):)./;
const PROXY_VARIABLES = ["grpc_proxy", "https_proxy", "http_proxy"];

/** What one channel connects to. */
export interface Endpoint {
  target: string;
  /** For a target that is an IP address: the `host:port` that it stands for, and the host alone. */
  name?: { authority: string; host: string };
}

/** A `host:port`, which stands for each of the host's IP addresses, or else a target of gRPC's. */
export class Address {
  /** Empty only until the first lookup has ended. */
  endpoints: Endpoint[] = [];
  readonly #name: string;
  readonly #host: string;
  readonly #port: number;
  #nextLookup = Infinity;

  constructor(text: string) {
    const [, name = "", host = "", port] = HOST_AND_PORT.exec(text) ?? [];
    this.#name = name;
    this.#host = host.replace(/[[\]]/g, "");
    this.#port = Number(port);
    if (this.#port > 0 && this.#port < 2 ** 16) {
      // A proxy, and `no_proxy`, need the name.
      if (PROXY_VARIABLES.some((variable) => process.env[variable])) this.#leaveToGrpc();
      else this.#nextLookup = -Infinity;
    } else if (!name && TARGET.test(text)) {
      this.endpoints = [{ target: text }];
    } else {
      throw new TypeError(`"${text}" is no address: give "host:port" or a gRPC target, or an array of them`);
    }
  }

  /** Starts a lookup if one is due. No call waits for a slow one, but for the first. */
  refresh(): void {
    if (performance.now() >= this.#nextLookup) void this.#lookUp();
  }

  async #lookUp(): Promise<void> {
    this.#nextLookup = Infinity;
    const found = await lookup(this.#host, { all: true }).catch(() => []);
    const endpoints = found.map(({ address, family }) => ({
      target: family === 6 ? `ipv6:[${address}]:${this.#port}` : `ipv4:${address}:${this.#port}`,
      name: { authority: this.#name, host: this.#host },
    }));
    // Replicas may outlive their name. For one that was never known, gRPC's error says what is wrong.
    if (endpoints.length > 0) this.endpoints = endpoints;
    else if (this.endpoints.length === 0) this.#leaveToGrpc();
    this.#nextLookup = performance.now() + LOOKUP_MS;
  }

  #leaveToGrpc(): void {
    this.endpoints = [{ target: `dns:///${this.#name}` }];
  }
}
