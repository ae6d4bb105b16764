import "./styles/index.css";

import { ApolloProvider } from "@apollo/client/react";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Router } from "wouter";
import { useHashLocation } from "wouter/use-hash-location";

import { client } from "./api/client";
import { App } from "./shell/App";
import { ErrorBoundary } from "./ui/ErrorBoundary";
import { ignoreRepeatedGestures } from "./ui/gestures";
import { Pending } from "./ui/states";

ignoreRepeatedGestures();

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <ApolloProvider client={client}>
      <Router hook={useHashLocation}>
        <ErrorBoundary fallback={(error) => <Pending error={error} />}>
          <App />
        </ErrorBoundary>
      </Router>
    </ApolloProvider>
  </StrictMode>,
);
