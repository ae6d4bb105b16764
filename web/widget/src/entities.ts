interface Policy {
  createHTML(text: string): string;
}
declare const trustedTypes: { createPolicy(name: string, rules: Policy): Policy } | undefined;

const AS_ENTITY: Policy = { createHTML: (name) => `&${name};` };
let policy: Policy | undefined;

/** Decodes named references such as `&euro;`, by the browser's own table. The Markdown parser does the numbered ones. */
export const decode = (text: string) =>
  text.replace(/&(\w+);/g, (whole, name: string) => {
    const box = document.createElement("textarea");
    try {
      policy ??= typeof trustedTypes === "undefined" ? AS_ENTITY : trustedTypes.createPolicy("gql-chat", AS_ENTITY);
      box.innerHTML = policy.createHTML(name);
    } catch {
      return whole; // the page does not allow the policy
    }
    // HTML also decodes the mere start of a name, as in `&notes;`, and Markdown does not.
    return /.;$/.test(box.value) ? whole : box.value;
  });
