// Starts Swagger UI on /docs.

const domNode = document.getElementById("swagger-ui");

// By default it sends the document's address to a validator on the internet.
window.SwaggerUIBundle({ domNode, url: domNode.dataset.url, deepLinking: true, validatorUrl: null });
