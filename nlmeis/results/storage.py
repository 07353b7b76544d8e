"""A fit in one file: a ZIP archive of JSON and plain numbers. docs/storage.md describes the format.

Every field is named here, so that renaming something inside the package cannot change the format.
"""

import json
import os
from contextlib import suppress
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any, NoReturn
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pandas as pd

from ..binding.design import Design
from ..data.reading import SKIPPED
from ..errors import DataError, ModelError
from ..estimation.estimate import Estimate
from ..estimation.evaluation import Evaluation
from ..estimation.integrals.drawing import AtMode
from ..estimation.methods.covariance import Covariance
from ..estimation.settings import Settings
from ..model.serialization import from_format_1, from_plain, to_plain
from ..posterior.sample import Sample
from ..priors import Prior
from ..sampling import Partition
from ..writing import write_whole
from .posterior import PosteriorResults
from .results import Results
from .stored_frames import (
    Get,
    Put,
    cell_from_plain,
    cell_to_plain,
    frame_from_plain,
    frame_to_plain,
    repeated_text,
)

FORMAT, VERSION = "nlmeis fit", 2
MAX_BYTES = 2**31  # of the file, and of its content once decompressed
MAX_JSON_BYTES = 2**27  # parsed JSON takes many times its size in memory
_JSON = "fit.json"

Kinds = tuple[type, type]  # of a fit, and of a posterior


def save(fit: Results | PosteriorResults, path: str | os.PathLike) -> None:
    """Write the fit whole, or leave `path` as it was."""
    path, blocks = Path(path).expanduser(), dict[str, bytes]()

    def put(block: bytes) -> str:
        name = f"blocks/{len(blocks)}"
        blocks[name] = block
        return name

    data = fit.data
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": {name: version(name) for name in ("nlmeis", "numpy", "pandas")},
        "model": to_plain(fit.spec),
        "data": frame_to_plain(data, put),
        "data_attrs": _attrs(data),
        "settings": _settings(fit.settings),
    }
    document |= (
        {"results": _estimate(fit, put)} if isinstance(fit, Results) else {"posterior": _sample(fit, put)}
    )
    members = {_JSON: json.dumps(document, default=lambda value: value.tolist()).encode(), **blocks}
    size = sum(map(len, members.values())) + repeated_text(document, blocks.__getitem__)
    _check_size(f"Cannot save {path}", len(members[_JSON]), size)
    packed = BytesIO()
    with ZipFile(packed, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    write_whole({path: packed.getvalue()})


def load(kinds: Kinds, path: str | os.PathLike, proposal: Any = None) -> Any:
    """The stored fit or posterior, as an instance of one of `kinds`."""
    refusal = f"Cannot load {os.fspath(path)}"
    with open(os.path.expanduser(path), "rb") as file:
        _check_size(refusal, 0, os.fstat(file.fileno()).st_size)
        if file.read(4) != b"PK\x03\x04":
            raise DataError(f"{refusal}: it is not a stored fit.")
        try:
            with ZipFile(file) as archive:
                return _read(kinds, archive, refusal, proposal)
        except (DataError, ImportError, MemoryError):
            raise
        except Exception as error:  # damage can show as nearly any error of zipfile, zlib, json or pandas
            raise DataError(f"{refusal}: it is truncated or damaged ({error!r:.200}).") from error


def _check_size(refusal: str, json_bytes: int, total_bytes: int) -> None:
    for what, size, limit in (("content", total_bytes, MAX_BYTES), ("text", json_bytes, MAX_JSON_BYTES)):
        if size > limit:
            raise DataError(f"{refusal}: its {what} takes {size:,} bytes, and the limit is {limit:,}.")


def _read(kinds: Kinds, archive: ZipFile, refusal: str, proposal: Any) -> Any:
    members = {member.filename: member for member in archive.infolist()}
    if _JSON not in members or any(
        m.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for m in members.values()
    ):
        raise DataError(f"{refusal}: it is not a stored fit.")
    size = sum(member.file_size for member in members.values())
    _check_size(refusal, members[_JSON].file_size, size)
    # No further than the size that was checked, whatever a stream would inflate to.
    blocks = {name: archive.open(member).read(member.file_size) for name, member in members.items()}
    get = blocks.pop  # once each, or a small file could fill any number of columns

    document = json.loads(get(_JSON))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{refusal}: it is not a stored fit.")
    if document["version"] > VERSION:
        raise DataError(
            f"{refusal}: it has the newer format {document['version']}, and this release of nlmeis reads up "
            f"to format {VERSION}. Upgrade nlmeis."
        )
    if document["version"] == 1:
        document["settings"] |= _READING_OF_FORMAT_1
        document["results"]["remarks"], skipped = [], document["skipped_in_file"]
        document["data_attrs"] = [] if skipped is None else [cell_to_plain((SKIPPED, skipped))]
    if proposal is not None and document["settings"]["proposal"] != _OWN:
        raise DataError(f"{refusal} with proposal=: the fit had no proposal that must be passed again.")
    _check_size(refusal, 0, size + repeated_text(document, blocks.__getitem__))
    spec, data = from_plain(document["model"]), frame_from_plain(document["data"], get)
    data.attrs = dict(map(cell_from_plain, document["data_attrs"]))
    settings = _from_settings(document["settings"], proposal)
    if "posterior" in document:
        return kinds[1](spec, data, settings, _from_sample(document["posterior"], list(spec.names), get))
    estimate = _from_estimate(document["results"], list(spec.names), get)
    if document["version"] == 1:
        spec = from_format_1(
            spec, dict(zip(spec.names, estimate.values, strict=True)), settings.limit == "truncate"
        )
        # It did not count censored rows. Its results stay readable even if its table no longer is.
        with suppress(DataError, ModelError):
            notes = Design(spec, data, True, **settings.reading).events.notes
            estimate.notes.update({note: count for note, count in notes.items() if "censored" in note})
    return kinds[0](spec, data, settings, estimate)


def _attrs(data: pd.DataFrame) -> list[Any]:
    """Libraries keep objects of their own there, and those must not stop a fit from being saved."""
    pairs = []
    for pair in data.attrs.items():
        with suppress(DataError):
            pairs.append(cell_to_plain(pair))
    return pairs


def _estimate(fit: Results, put: Put) -> dict[str, Any]:
    estimate, proposals = fit.estimate, fit.estimate.proposals
    tables = {
        "parameters": pd.DataFrame({"estimate": fit.params, "mc_se": fit.params_mc_se}),
        "covariance": pd.DataFrame(estimate.covariance.observed, fit.params.index, fit.params.index),
        "sandwich": pd.DataFrame(estimate.covariance.sandwich, fit.params.index, fit.params.index),
        "subjects": estimate.evaluation.subjects,
        "effects": estimate.evaluation.effects,
        "history": estimate.history,
    }
    return {
        "llf": fit.llf,
        "llf_se": fit.llf_se,
        "jensen_bias": fit.jensen_bias,
        "ofv_constant": estimate.ofv_constant,
        "observations": fit.nobs,
        "optimized": estimate.optimized,
        "problems": estimate.problems,
        "remarks": estimate.remarks,
        "likelihood_problems": estimate.evaluation.problems,
        "at_bound": fit.at_bound,
        "unidentified": fit.unidentified,
        "data_notes": estimate.notes,
        "proposals": proposals
        if proposals is None
        else [proposals.shape[1], put(proposals.astype("<f8").tobytes())],
        "tables": {name: frame_to_plain(table, put) for name, table in tables.items()},
    }


def _from_estimate(plain: dict[str, Any], names: list[str], get: Get) -> Estimate:
    tables = {name: frame_from_plain(table, get) for name, table in plain["tables"].items()}
    parameters = tables["parameters"].loc[names]
    if proposals := plain.get("proposals"):
        proposals = np.frombuffer(get(proposals[1]), "<f8").reshape(-1, proposals[0]).astype(float)
    return Estimate(
        values=parameters["estimate"].to_numpy(float, copy=True),
        covariance=Covariance(
            observed=tables["covariance"].loc[names, names].to_numpy(float, copy=True),
            sandwich=tables["sandwich"].loc[names, names].to_numpy(float, copy=True),
            mc_se=parameters["mc_se"].to_numpy(float, copy=True),
            at_bound=list(plain["at_bound"]),
            unidentified=list(plain["unidentified"]),
        ),
        evaluation=Evaluation(
            llf=float(plain["llf"]),
            llf_se=float(plain["llf_se"]),
            jensen_bias=float(plain["jensen_bias"]),
            subjects=tables["subjects"],
            effects=tables["effects"],
            problems=list(plain["likelihood_problems"]),
        ),
        optimized=bool(plain["optimized"]),
        problems=list(plain["problems"]),
        remarks=list(plain["remarks"]),
        history=tables["history"],
        nobs=int(plain["observations"]),
        ofv_constant=float(plain["ofv_constant"]),
        notes=dict(plain["data_notes"]),
        proposals=proposals,
    )


def _sample(posterior: PosteriorResults, put: Put) -> dict[str, Any]:
    sample = posterior.sample
    return {
        "draws": frame_to_plain(pd.DataFrame(sample.values, columns=list(posterior.spec.names)), put),
        "ess": posterior.ess.to_dict(),
        "log_evidence": sample.log_evidence,
        "log_evidence_se": sample.log_evidence_se,
        "problems": sample.problems,
        "likelihoods": sample.evaluations,
        "pareto_index": sample.pareto_index,
        "remarks": sample.remarks,
    }


def _from_sample(plain: dict[str, Any], names: list[str], get: Get) -> Sample:
    return Sample(
        values=frame_from_plain(plain["draws"], get)[names].to_numpy(float, copy=True),
        ess=np.array([plain["ess"].get(name, np.nan) for name in names], float),
        log_evidence=float(plain["log_evidence"]),
        log_evidence_se=float(plain["log_evidence_se"]),
        problems=list(plain["problems"]),
        evaluations=int(plain["likelihoods"]),
        pareto_index=float(plain["pareto_index"]),
        remarks=list(plain["remarks"]),
    )


_PLAIN_SETTINGS = (
    *("method", "seed", "draws", "tol", "qmc"),
    *("covariates", "limit", "ties", "gaps", "risk_from", "clock", "strict", "encoding"),
)
# Format 1 has none of these options. Its tables were read as these values read them.
_READING_OF_FORMAT_1 = {
    "ties": "peak",
    "gaps": "carry",
    "risk_from": "first row",
    "clock": "subject",
    "strict": False,
    "encoding": None,
}
_OWN = {"own": None}  # stands for a proposal that is code


def _settings(settings: Settings) -> dict[str, Any]:
    scheme, columns = settings.scheme, settings.columns
    try:
        proposal = _proposal(settings.proposal)
    except TypeError:
        proposal = _OWN
    if isinstance(scheme, Partition):
        given = scheme.subsets
        subsets = given if isinstance(given, int | np.integer) else [np.ravel(subset) for subset in given]
        scheme = {"subsets": subsets, "scheme": scheme.scheme}
    return {name: getattr(settings, name) for name in _PLAIN_SETTINGS} | {
        "proposal": proposal,
        "scheme": scheme,
        "prior": settings.prior.to_plain(),
        "columns": None if columns is None else cell_to_plain(dict(columns)),
    }


def _from_settings(plain: dict[str, Any], own_proposal: Any) -> Settings:
    scheme = plain["scheme"]
    return Settings(
        **{name: plain[name] for name in _PLAIN_SETTINGS},
        proposal=_from_proposal(plain["proposal"]) if own_proposal is None else own_proposal,
        scheme=Partition(scheme["subsets"], scheme["scheme"]) if isinstance(scheme, dict) else scheme,
        prior=Prior.from_plain(plain.get("prior", [])),
        columns=cell_from_plain(plain["columns"]),
    )


def _proposal(proposal: Any) -> Any:
    if proposal is None or isinstance(proposal, str):
        return proposal
    if type(proposal) is AtMode:
        return {"at_mode": {"width": proposal.width, "df": proposal.df}}
    if isinstance(proposal, list | tuple):
        return [_proposal(member) for member in proposal]
    if isinstance(proposal, dict):
        return {"by_subject": [[cell_to_plain(key), _proposal(own)] for key, own in proposal.items()]}
    raise TypeError


def _from_proposal(plain: Any) -> Any:
    match plain:
        case None | str():
            return plain
        case list():
            return [_from_proposal(member) for member in plain]
        case {"at_mode": {"width": width, "df": df}}:
            return AtMode(width=width, df=df)
        case {"by_subject": pairs}:
            return {cell_from_plain(key): _from_proposal(own) for key, own in pairs}
    return _missing_proposal


def _missing_proposal(*_: object) -> NoReturn:
    """Lets the results be read, and stops whatever needs new draws."""
    raise ModelError(
        "This fit used a proposal of your own, which is code and was not stored. "
        "Pass it again: nl.load(path, proposal=...)."
    )
