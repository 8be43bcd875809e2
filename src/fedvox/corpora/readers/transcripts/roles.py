"""Telling a role, which anybody may have in a recording, from a person's name."""

import regex

_ROLE = regex.compile(
    r"(?i:(?:(?:unknown|unidentified|male|female|the) )*(?:"
    r"doctor|dr|doc|physician|clinician|gp|nurse|therapist|counsell?or|psychologist|surgeon|dentist|pharmacist"
    r"|provider|patient|pt|pat|client|carer|caregiver|relative|parent|mother|father|mum|mom|dad|child|chi"
    r"|agent|operator|advis[eo]r|rep|representative|assistant|receptionist|dispatcher|support|sales|staff"
    r"|customer|caller|callee|user|interviewer|interviewee|int|inv|par|respondent|resp|participant|subject"
    r"|researcher|informant|consultant|moderator|facilitator|host|guest|presenter|narrator|announcer|reporter"
    r"|interpreter|teacher|tutor|student|pupil|chair|judge|court|witness|counsel|lawyer|officer|candidate"
    r"|wife|husband|partner|spouse|son|daughter|midwife|worker|handler|practitioner|service|manager|coach"
    r"|attorney|question|answer|both|all|everyone"
    r"|speaker|spk|spkr|person|voice|man|woman|boy|girl|male|female|unknown|other|left|right|channel|tier"
    r"|arzt|ärztin|patientin|kunde|kundin|anrufer(?:in)?|berater(?:in)?|sprecher(?:in)?|befragter?|interviewerin"
    r"|therapeut(?:in)?|klient(?:in)?|thérapeute|terapeuta"
    r"|médecin|docteur|patiente|cliente|conseill(?:er|ère)|infirmi(?:er|ère)|locut(?:eur|rice)|enquêt(?:eur|rice)"
    r"|médic[oa]|doctora|doutora?|paciente|enfermei?r[oa]|agente|atendente|entrevistad(?:ora?|[oa])|hablante"
    r"|medico|dottore(?:ssa)?|paziente|operat(?:ore|rice)|arts|dokter|patiënt|klant|spreker|lekarz|pacjent(?:ka)?"
    r"|läkare|læge|lege|pasient|lääkäri|potilas|doktor|hasta|müşteri|bác sĩ|bệnh nhân|pasien"
    r"|врач|доктор|пациент(?:ка)?|клиент|оператор|интервьюер|респондент|спикер|лікар|пацієнт|γιατρός|ασθενής"
    r"|医生|醫生|医师|患者|病人|护士|客服|客户|说话人|医師|医者|看護師|話者|お客様|의사|환자|상담원|고객|화자"
    r"|(?:ال)?(?:طبيب|دكتور|مريض|عميل|متحدث)ة?|پزشک|بیمار|רופאה?|מטופלת?|डॉक्टर|मरीज़?|रोगी|หมอ|แพทย์|ผู้ป่วย|คนไข้"
    r"))\.?(?:[ _#-]*(?:\d{1,2}|(?<=[ _-])(?:[A-Z]|(?i:one|two|three))))?|[A-Z]\d?|\d"
)


def is_role(label: str) -> bool:
    """Also with a word before it, as in "Ward nurse". The user is asked who has a role, so doubt is safe."""
    return is_plain_role(label) or (len(last := label.partition(" ")[2]) > 2 and is_plain_role(last))


def is_plain_role(label: str) -> bool:
    return bool(_ROLE.fullmatch(label))
