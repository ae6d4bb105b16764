import { baseOf, createApi, fetchJson } from "../api.js";
import { asChatError, ChatError, errorOf, isPassing } from "../errors.js";
import { ClaimGuest, Visitor, type VisitorQuery } from "../generated.js";
import { type Kept, kept } from "./kept.js";

export interface VisitOptions {
  /** The server's address. */
  url: string;
  /** The handle of the agent that answers. By default the tenant's default agent, or the first that guests may use. */
  agent?: string | undefined;
  /** Returns the signed-in user's token, or nothing if nobody is signed in. It is called for each request. */
  token?: (() => string | null | undefined | Promise<string | null | undefined>) | undefined;
  /** Keeps a guest after the tab is closed. Whoever uses the browser next is then that guest too. */
  remembersGuest?: boolean | undefined;
}

export type VisitedAgent = NonNullable<VisitorQuery["agent"]>;

export interface Identity {
  /** Equal for the same person, whatever their token. */
  who: string;
  agent: VisitedAgent | undefined;
  /** The id of their conversation. */
  sessionId: Kept;
  /** Set for a guest. The first call has the server issue the token. */
  guestToken?: () => Promise<string>;
}

/** Returns a function that finds out whose token it is given, or who a visitor without one is. */
export function createIdentify({ url, agent: handle, token: tokenFunction, remembersGuest }: VisitOptions) {
  const guestsUrl = new URL("guests", baseOf(url));
  const guestStorage = remembersGuest ? "localStorage" : "sessionStorage";
  const guestToken = kept(guestStorage, guestsUrl, "token");
  const guestSessionId = kept(guestStorage, guestsUrl, "session", handle);
  let issuing: Promise<string> | undefined;
  /** Each guest whose token has ended is followed by another person. */
  let endedGuests = 0;

  async function read(token: string | undefined) {
    // Over HTTP, which tells why a request failed, and does not wait for the server to come back.
    const { viewer, agent } = await createApi({ url, token }).mutate(Visitor, { handle, namesAgent: !!handle });
    if (agent === null) throw notSetUp(`There is no agent “${handle}” that this visitor may use.`);
    const who = JSON.stringify([viewer.tenant, viewer.subject]);
    return { who, agent, sessionId: kept("localStorage", guestsUrl, who, handle) };
  }

  async function user(token: string): Promise<Identity> {
    const identity = await read(token);
    const guest = guestToken.get();
    const refusal = guest && (await refusalOf(createApi({ url, token }).mutate(ClaimGuest, { token: guest })));
    // Any other refusal is for good, as when the guest has expired, and must not keep the user from their chat.
    if (refusal && isPassing(refusal)) throw refusal;
    if (guest && !refusal) identity.sessionId.set(guestSessionId.get() ?? identity.sessionId.get());
    if (guest) endGuest();
    return identity;
  }

  async function anonymous(): Promise<Identity> {
    const { agents = [] } = await fetchJson<{ agents: (VisitedAgent & { handle: string })[] }>(guestsUrl);
    const agent = agents.find((each) => !handle || each.handle.toLowerCase() === handle.toLowerCase());
    if (agent) return guest(agent);
    try {
      return await read(undefined);
    } catch (thrown) {
      // The server has just answered, so a network error is the browser's refusal of this origin.
      if (!["UNAUTHENTICATED", "NETWORK"].includes(asChatError(thrown).code)) throw thrown;
      const noGuests = `[auth.guests] does not name ${handle ? `the agent “${handle}” and ` : ""}${location.origin}`;
      if (tokenFunction) throw new ChatError(`The token function returned nothing, and ${noGuests}.`, "SIGNED_OUT");
      throw notSetUp(`The server needs a token. The chat has no token function, and ${noGuests}.`);
    }
  }

  async function guest(agent: VisitedAgent): Promise<Identity> {
    const held = guestToken.get();
    const refusal = held && (await refusalOf(read(held)));
    if (refusal && refusal.code !== "UNAUTHENTICATED") throw refusal;
    if (refusal) endGuest();
    return {
      who: `guest ${endedGuests}`,
      agent,
      sessionId: guestSessionId,
      guestToken: async () => guestToken.get() ?? (issuing ??= issue().finally(() => (issuing = undefined))),
    };
  }

  async function issue() {
    const { token, errors } = await fetchJson<{ token: string }>(guestsUrl, { method: "POST" });
    if (!token) throw errorOf(errors);
    guestToken.set(token);
    return token;
  }

  function endGuest() {
    guestToken.set(undefined);
    guestSessionId.set(undefined);
    endedGuests++;
  }

  return (token: string | undefined) => (token ? user(token) : anonymous());
}

const notSetUp = (message: string) => new ChatError(message, "NOT_SET_UP");

const refusalOf = (request: Promise<unknown>) => request.then(() => undefined, asChatError);
