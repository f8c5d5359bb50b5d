// A real OpenID Connect provider on loopback. Its login form takes any password.
// The client "review" gets access tokens that last one second, and refresh tokens.
// The argument is JSON: {port, keys, people, audience, redirects, seconds}.
import Provider from "oidc-provider";

const { port, keys, people, audience, redirects, seconds } = JSON.parse(process.argv[2]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys },
  cookies: { keys: ["for tests"] },
  clients: ["browser", "chat", "review"].map((client_id) => ({
    client_id,
    client_secret: "secret",
    redirect_uris: redirects,
    grant_types: ["authorization_code", "refresh_token"],
  })),
  issueRefreshToken: (_, client) => client.clientId === "review",
  claims: { openid: ["sub"], email: ["email"], profile: ["name", "preferred_username"] },
  conformIdTokenClaims: false,
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...people[id] }) }),
  extraTokenClaims: (_, token) => people[token.accountId],
  features: {
    resourceIndicators: {
      defaultResource: () => audience,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource, client) => ({
        scope: "openid",
        audience: resource,
        accessTokenTTL: client.clientId === "review" ? 1 : seconds,
        accessTokenFormat: "jwt",
      }),
    },
  },
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
