// Unlike fetch, this can give a parsed page, so no text is ever turned into markup here.
// It gives the finished request, whose `response` is null if nothing usable came.
export function request(url, responseType, fields) {
  return new Promise((resolve) => {
    const sent = Object.assign(new XMLHttpRequest(), { responseType, timeout: 30_000 });
    sent.open(fields ? "POST" : "GET", url);
    sent.setRequestHeader("X-XSRFToken", document.body.dataset.xsrf);
    sent.onloadend = () => resolve(sent);
    sent.send(fields);
  });
}
