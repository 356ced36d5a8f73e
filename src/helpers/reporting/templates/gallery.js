
// A face's `classes` maps the index of each of its classes to [confidence, whether it is a close call].
const gallery = JSON.parse(getElement("gallery-data").textContent);
const hasGroups = gallery.groups.length > 1;

function formatConfidence(confidence, isCloseCall) {
  const percentage = confidence > 0.99 ? ">99%" : `${Math.round(100 * confidence)}%`;
  return (gallery.isProbabilistic ? percentage : "") + (isCloseCall ? " close call" : "");
}

function createFaceButton(face, text, isCloseCall) {
  return createElement("button", { className: isCloseCall ? "face close-call" : "face", onclick: () => showFace(face) },
    createElement("img", { src: face.url, alt: "" }), createElement("b", {}, text), createElement("span", { dir: "auto" }, face.name));
}

function describeCell(shownCount, faceCount, closeCallCount) {
  if (!faceCount) return "No face of this group counts for this class.";
  const closeCalls = closeCallCount ? ` ${formatCount(closeCallCount)} of the ${formatCount(faceCount)} ${closeCallCount > 1 ? "are close calls" : "is a close call"}.` : "";
  const order = shownCount < faceCount ? " Those shown are spread from the most to the least confident, and are not a random sample." : "";
  return `Showing ${formatCount(shownCount)} of ${formatCount(faceCount)} ${faceCount > 1 ? "faces" : "face"}.${closeCalls}${shownCount > 1 ? order : ""}`;
}

function createCellSection([group, classIndices, faceCount, closeCallCount]) {
  const entries = gallery.faces
    .filter(face => face.group === group && classIndices.every(index => index in face.classes))
    .map(face => ({
      face,
      confidence: classIndices.reduce((product, index) => product * face.classes[index][0], 1),
      isCloseCall: classIndices.some(index => face.classes[index][1]),
    }))
    .sort((first, second) => second.confidence - first.confidence);
  const buttons = entries.map(({ face, confidence, isCloseCall }) => createFaceButton(face, formatConfidence(confidence, isCloseCall), isCloseCall));
  const hasFullName = hasGroups && gallery.groupLabels[group] !== gallery.groups[group];
  return createElement("section", {},
    hasGroups ? createElement("h3", { dir: "auto" }, gallery.groupLabels[group]) : "",
    createElement("p", { className: "small" }, describeCell(entries.length, faceCount, closeCallCount)),
    createElement("div", { className: "faces" }, ...buttons),
    hasFullName ? createElement("p", { className: "small full-name" }, `Full name: ${gallery.groups[group]}`) : "");
}

function openDialog(id) {
  getElement(id).showModal();
  getElement(id).scrollTop = 0;
}

function showCells(cellIndices) {
  const cells = cellIndices.map(index => gallery.cells[index]);
  getElement("gallery-title").textContent = cells[0][1].map(index => gallery.classes[index].join(": ")).join(", ");
  getElement("gallery-cells").replaceChildren(...cells.map(createCellSection));
  openDialog("gallery");
}

function showFace(face) {
  const details = Object.entries(face.classes).map(([index, values]) => `${gallery.classes[index].join(": ")} ${formatConfidence(...values)}`);
  if (hasGroups && "group" in face) details.push(`group: ${gallery.groups[face.group]}`);
  getElement("viewer-face").src = face.url;
  getElement("viewer-name").textContent = face.name;
  getElement("viewer-details").replaceChildren(...details.map(text => createElement("li", {}, text)));
  const canvas = getElement("viewer-scene");
  canvas.style.display = "scene" in face ? "" : "none";
  if ("scene" in face) {
    const [href, width, height] = gallery.scenes[face.scene];
    canvas.setAttribute("viewBox", `0 0 ${width} ${height}`);
    for (const entry of Object.entries({ href, width, height })) canvas.querySelector("image").setAttribute(...entry);
    canvas.querySelector("polygon").setAttribute("points", face.outline.join(" "));
  }
  openDialog("viewer");
}

for (const grid of document.querySelectorAll("[data-faces]")) {
  grid.append(...JSON.parse(grid.dataset.faces).map(([index, text]) => createFaceButton(gallery.faces[index], text, false)));
}
// A click on the backdrop has the dialog as its target, and lies outside its box.
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclick = ({ target, clientX, clientY }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom)) dialog.close();
  };
}
