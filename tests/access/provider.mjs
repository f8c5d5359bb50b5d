// A real OpenID Connect provider on loopback. Its login form takes any password.
// The argument is JSON: {port, keys, people, audience, redirects, seconds}.
import Provider from "oidc-provider";

const { port, keys, people, audience, redirects, seconds } = JSON.parse(process.argv[2]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys },
  cookies: { keys: ["for tests"] },
  clients: [{ client_id: "browser", client_secret: "secret", redirect_uris: redirects }],
  claims: { openid: ["sub"], email: ["email"], profile: ["name", "preferred_username"] },
  conformIdTokenClaims: false,
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...people[id] }) }),
  extraTokenClaims: (_, token) => people[token.accountId],
  features: {
    resourceIndicators: {
      defaultResource: () => audience,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource) => ({
        scope: "openid",
        audience: resource,
        accessTokenTTL: seconds,
        accessTokenFormat: "jwt",
      }),
    },
  },
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
