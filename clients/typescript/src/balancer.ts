/**
 * Which replica gets the next attempt.
 *
 * Each replica has its own channel, since gRPC's balancer cannot be told to avoid one that has refused a call.
 */

import { Address, type Endpoint } from "./address.js";
import type { Replica } from "./replica.js";

export class Balancer {
  readonly #addresses: Address[];
  /** Those that are listed, and those that no longer are but still have calls. */
  readonly #replicas = new Map<string, Replica>();
  #turn = 0;

  constructor(
    addresses: readonly string[],
    private readonly connect: (endpoint: Endpoint) => Replica,
  ) {
    if (addresses.length === 0) throw new TypeError('there is no address: give at least one "host:port"');
    this.#addresses = addresses.map((text) => new Address(text));
  }

  /**
   * Gives an untried replica, or nothing if it is too early to choose.
   *
   * Serving replicas take turns. The others come last: one that is unready may still have the model, and if
   * not, its refusal says more than its health does.
   */
  pick(tried: ReadonlySet<Replica>): Replica | undefined {
    const { listed, isComplete } = this.#update();
    let choices = listed.filter((replica) => !tried.has(replica));
    if (choices.length === 0) choices = listed;
    if (listed.length > 1 || !isComplete) {
      for (const replica of listed) replica.watch();
      const serving = choices.filter(({ isServing }) => isServing);
      if (serving.length > 0) choices = serving;
      else if (!isComplete || choices.some(({ isServing }) => isServing === undefined)) return undefined;
    }
    const chosen = choices.reduce((best, next) => (next.lastTurn < best.lastTurn ? next : best));
    chosen.lastTurn = ++this.#turn;
    return chosen;
  }

  hasUntried(tried: ReadonlySet<Replica>): boolean {
    const { listed, isComplete } = this.#update();
    return !isComplete || listed.some((replica) => !tried.has(replica));
  }

  close(): void {
    for (const replica of this.#replicas.values()) replica.close();
  }

  /** Follows the lookups. `isComplete` says whether every address has had one. */
  #update(): { listed: Replica[]; isComplete: boolean } {
    for (const address of this.#addresses) address.refresh();
    const listed = this.#addresses.flatMap(({ endpoints }) => endpoints.map((each) => this.#replicaAt(each)));
    for (const [key, replica] of this.#replicas) {
      if (replica.isBusy || listed.includes(replica)) continue;
      replica.close();
      this.#replicas.delete(key);
    }
    return { listed, isComplete: this.#addresses.every(({ endpoints }) => endpoints.length > 0) };
  }

  #replicaAt(endpoint: Endpoint): Replica {
    const key = JSON.stringify(endpoint);
    const replica = this.#replicas.get(key) ?? this.connect(endpoint);
    this.#replicas.set(key, replica);
    return replica;
  }
}
