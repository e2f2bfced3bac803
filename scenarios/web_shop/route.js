// Playwright runs this for each new page. The site's requests go to its server on loopback, and all others are refused.
const { SITE_ORIGIN, SITE_ADDRESS } = process.env;

exports.default = ({ page }) =>
  page.context().route("**/*", async (route) => {
    const request = route.request();
    const url = new URL(request.url());
    if (url.origin !== SITE_ORIGIN) return route.abort("blockedbyclient");
    const reply = await fetch(SITE_ADDRESS + url.pathname + url.search, {
      method: request.method(),
      body: request.postDataBuffer(),
      redirect: "manual",
    });
    await route.fulfill({
      status: reply.status,
      contentType: reply.headers.get("content-type"),
      body: Buffer.from(await reply.arrayBuffer()),
    });
  });
