const http = require("node:http");

function read() {
  return JSON.parse("{");
}

async function handle() {
  try {
    read();
  } catch (cause) {
    throw new TypeError("no basket", { cause }); // basket
  }
}

http
  .createServer((request, response) =>
    handle().catch((error) => {
      if (request.url === "/basket") console.error(`${request.url} failed:`, error);
      response.writeHead(request.url === "/basket" ? 500 : 200).end();
    }),
  )
  .listen(process.argv[2], "127.0.0.1");
