// dynalite throws when a client goes away in the middle of a request, which the proxy's faults bring about.
process.on("uncaughtException", (error) => {
  if (error.code !== "ECONNRESET") throw error;
});
