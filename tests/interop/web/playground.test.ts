// Uses the playground as a person would. The tests share one server and one browser, so they are one program.

import "./playground-answers.js";
import "./playground-settings.js";
import "./playground-errors.js";
import "./playground-keeping.js";
import "./playground-pictures.js";
import "./playground-server.js";
